#!/usr/bin/env bash
# runc, Apptainer, a Kubernetes API server and systemd's own check: see test_containers.py. It needs root and micromamba.
scripts/setup test
unpack_portable
# An ordinary user has to reach them.
micromamba create --quiet --yes --prefix "$outside/tools" --channel conda-forge \
  apptainer runc kubernetes-server kubernetes-client etcd
cp -a "$(debian_root bullseye)" "$outside/image"
(cd "$outside" && apt-get -qq -o APT::Sandbox::User=root download golang-github-containers-common &&
  dpkg-deb --extract golang-github-containers-common_*.deb containers)

PATH=$outside/tools/bin:$PATH TREE=$outside/tree IMAGE=$outside/image PROFILE=$outside/containers/usr/share/containers/seccomp.json \
  /usr/bin/python3 -B -m pytest -q -p no:cacheprovider --tb=short tests/release/test_containers.py
