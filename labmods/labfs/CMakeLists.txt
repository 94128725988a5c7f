file(GLOB sources CONFIGURE_DEPENDS *.cc)
weir_module(labfs SOURCES ${sources})
