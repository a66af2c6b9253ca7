"""Reading what the runtime has recorded into the tables of a profile."""
