"""The profiles of many processes and hosts as one."""
