"""A project as a pull request's job finds it."""

import subprocess


def commit_as_base_branch(project):
    """Commit all files to a branch of `origin`, and return the branch's name."""
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    steps = ["init -q", "add .", "commit -qm Start", "update-ref refs/remotes/origin/main HEAD"]
    for step in steps:
        subprocess.run([*git, *step.split()], cwd=project.path, check=True)
    return "main"
