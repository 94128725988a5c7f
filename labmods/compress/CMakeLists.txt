pkg_check_modules(compressors REQUIRED IMPORTED_TARGET GLOBAL libzstd liblz4)
weir_module(compress SOURCES compress.cc LIBRARIES PkgConfig::compressors)
