"""Builds and runs images with no engine and no registry, in a store of their own."""

import json
import os
import shutil
import ssl
import subprocess

from tests.conftest import ROOT
from tests.server.harness import program


class Buildah:
    def __init__(self, folder):
        self.folder = folder
        self.command = [program("buildah"), "--storage-driver", "vfs"]
        self.command += ["--root", folder / "store", "--runroot", folder / "run"]

    def __call__(self, *arguments):
        done = subprocess.run([*self.command, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout.strip()

    def stand_in_base(self):
        """Debian with conda-forge's Python, whose pip trusts the certificates that this host does.

        Debian's own Python is too old.
        """
        container = self("from", "scratch")
        root = self("mount", container)
        command = [program("debootstrap"), "--variant=minbase", "--include=ca-certificates"]
        subprocess.run([*command, "trixie", root], check=True)
        command = [program("micromamba"), "create", "--yes", "--quiet", "--always-copy"]
        command += ["--prefix", f"{root}/opt/python", "--relocate-prefix", "/opt/python"]
        command += ["--override-channels", "--channel", "conda-forge"]
        version = (ROOT / ".python-version").read_text().strip()
        subprocess.run([*command, f"python={version}"], check=True)
        if certificates := os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile:
            shutil.copy(certificates, f"{root}/etc/host-certificates.pem")
            self("config", "--env", "PIP_CERT=/etc/host-certificates.pem", container)
        self("config", "--env", "PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
        self("commit", "--rm", container, "stand-in")
        return "stand-in"

    def build(self, target, base):
        """Build one of the Dockerfile's targets, with wheels from `PIP_FIND_LINKS` if it is set."""
        options = ["--build-arg", f"BASE={base}", "--target", target, "--tag", target]
        if wheels := os.environ.get("PIP_FIND_LINKS"):
            settings = self.folder / "pip.conf"
            settings.write_text("[global]\nfind-links = /wheels\n")
            options += ["--volume", f"{wheels}:/wheels:ro"]
            options += ["--volume", f"{settings}:/etc/pip.conf:ro"]
        # The OCI format has no health check.
        options += ["--format", "docker", "--isolation", "chroot"]
        self("build", *options, "--file", ROOT / "docker/Dockerfile", ROOT)
        return target

    def config(self, image):
        return json.loads(self("inspect", "--type", "image", image))["Docker"]["config"]
