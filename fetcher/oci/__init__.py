"""Pulls a package that is an OCI image. Only a pod that is given one imports this."""
