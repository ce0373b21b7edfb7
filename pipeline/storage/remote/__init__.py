"""The remote cache: a bucket or a shared folder that holds step results and compiled files for many machines."""
