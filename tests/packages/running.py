"""Running a command that must succeed, for what it prints."""

import subprocess


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout
