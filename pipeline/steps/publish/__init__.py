"""The `publish` kind of step. It runs on the host, so no container sees the credentials of an upload."""
