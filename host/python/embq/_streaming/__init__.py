"""The long calls that stream files: converting, evaluating, resharding, resizing, verifying."""
