pkg_check_modules(libxxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash>=0.8)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
weir_module(labkvs SOURCES ${sources} LIBRARIES PkgConfig::libxxhash)
