"""`opscope attach`: finds a running job, makes it run our code, and talks to that code. `guest` runs in the job."""
