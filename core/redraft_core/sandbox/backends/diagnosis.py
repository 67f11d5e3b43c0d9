"""Why bubblewrap does not start on this machine, and what to do about it."""

from pathlib import Path

LAST_RESORT = "Or pass `--backend none` to run model-written code unconfined, with your rights."


def fix_for(error: str, program: str, root: Path = Path("/")) -> str:
    def kernel(setting: str) -> str:
        path = root / "proc/sys" / setting.replace(".", "/")
        return path.read_text().strip() if path.exists() else ""

    if "Unknown option" in error:
        fix = "This bubblewrap is too old: install 0.5 or newer."
    elif "No such file" in error and any(t in error for t in ("prlimit", "setpriv", "unshare")):
        fix = "Install util-linux."
    elif "Permission denied" in error and "failed to execute" in error:
        fix = "Make the Python installation readable to all users: `chmod -R a+rX` on it."
    elif (root / ".dockerenv").exists() or (root / "run/.containerenv").exists():
        fix = (
            "Containers block the namespaces that it needs. Start this one with `--privileged`, "
            "or as a user other than root with `--security-opt seccomp=unconfined "
            "--security-opt apparmor=unconfined --security-opt systempaths=unconfined`."
        )
    elif kernel("kernel.apparmor_restrict_unprivileged_userns") == "1":
        profile = f"abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}"
        fix = (
            "AppArmor blocks it, as on Ubuntu 24.04. Give it a profile: "
            f"`echo '{profile}' | sudo tee /etc/apparmor.d/bwrap && "
            "sudo apparmor_parser -r /etc/apparmor.d/bwrap`."
        )
    elif kernel("kernel.unprivileged_userns_clone") == "0":
        fix = "User namespaces are off: `sudo sysctl kernel.unprivileged_userns_clone=1`."
    elif kernel("user.max_user_namespaces") == "0":
        fix = "User namespaces are off: `sudo sysctl user.max_user_namespaces=15000`."
    else:
        fix = "It needs unprivileged user namespaces: ask for them, or use `--backend apptainer`."
    return f"{fix} {LAST_RESORT}"
