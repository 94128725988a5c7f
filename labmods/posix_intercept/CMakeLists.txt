# The library that `weir run` preloads. It links the C library and nothing else.
file(GLOB sources CONFIGURE_DEPENDS *.cc store/*.cc)
add_library(weir_intercept MODULE ${sources})
weir_door(weir_intercept FREESTANDING)
set_target_properties(weir_intercept PROPERTIES LINKER_LANGUAGE C
                                                LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weir)
# Before glibc 2.33, its headers would define stat and its kin inline, beside the wrappers of those names.
set_source_files_properties(wrap_metadata.cc PROPERTIES COMPILE_DEFINITIONS __NO_INLINE__ SKIP_PRECOMPILE_HEADERS ON)
set(versions ${PROJECT_SOURCE_DIR}/guest/arch/${CMAKE_SYSTEM_PROCESSOR}/symbol_versions.map)
# Every segment is a mapping and some page faults at each exec, so there are as few as may be.
target_link_options(weir_intercept PRIVATE LINKER:-z,defs LINKER:-z,now LINKER:-z,noseparate-code LINKER:-Bsymbolic
                    LINKER:--version-script=${versions})
set_property(TARGET weir_intercept PROPERTY LINK_DEPENDS ${versions})
install(TARGETS weir_intercept DESTINATION ${CMAKE_INSTALL_LIBDIR}/weir)
