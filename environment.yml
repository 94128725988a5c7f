# All that the build needs, from conda-forge: for building with no root, and for `scripts/package --portable`.
#
#   micromamba create --yes --file environment.yml
#   micromamba run --name weir scripts/demo
name: weir
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The kit's archive asks no more of a module's C++ library than this compiler does.
  - gcc_linux-64 =12
  - gxx_linux-64 =12
  # What is built then starts on any system with this glibc or a later one.
  - sysroot_linux-64 =2.28
  - cmake >=3.25
  - ninja
  - pkg-config
  - cli11
  - cpp-expected
  - libaio
  - libboost-headers
  - libfuse3
  - libseccomp >=2.5
  - libsodium
  - liburing >=2.2
  - lz4-c
  - openssl =3
  - rapidjson
  - spdlog >=1.12
  - xxhash
  - yaml-cpp-static
  - zstd
  # For the tarball and the wheel.
  - patchelf
  - pip
  - python >=3.11
  - scikit-build-core
  - wheel
  - xz
