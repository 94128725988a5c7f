pkg_check_modules(hashes REQUIRED IMPORTED_TARGET GLOBAL libxxhash>=0.8)
weir_module(checksum SOURCES checksum.cc LIBRARIES PkgConfig::hashes)
