# The library that `weir run` preloads. It links the C library and nothing else.
file(GLOB sources CONFIGURE_DEPENDS *.cc store/*.cc)
add_library(weir_intercept MODULE ${sources})
weir_door(weir_intercept FREESTANDING)
set_target_properties(weir_intercept PROPERTIES LINKER_LANGUAGE C
                                                LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weir)
# Every segment is a mapping and some page faults at each exec, so there are as few as may be.
target_link_options(weir_intercept PRIVATE LINKER:-z,defs LINKER:-z,now LINKER:-z,noseparate-code LINKER:-Bsymbolic
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/guest/arch/symbol_versions.map)
set_property(TARGET weir_intercept PROPERTY LINK_DEPENDS ${PROJECT_SOURCE_DIR}/guest/arch/symbol_versions.map)
install(TARGETS weir_intercept DESTINATION ${CMAKE_INSTALL_LIBDIR}/weir)
