"""Works out what each name refers to, across the files of a project."""
