pkg_check_modules(libsodium REQUIRED IMPORTED_TARGET GLOBAL libsodium)
weir_module(encrypt SOURCES encrypt.cc LIBRARIES PkgConfig::libsodium)
