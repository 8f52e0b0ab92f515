"""Why a job stopped: it hung, a rank died, or memory ran out. All of this reads the job's status."""
