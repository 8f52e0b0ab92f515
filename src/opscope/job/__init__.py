"""`opscope run`: records an unedited program from inside its own interpreter."""
