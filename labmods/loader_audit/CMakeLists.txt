# The library that LD_AUDIT names under a module that redirects, or a cache. It links no other library.
add_library(weir_audit_c_library OBJECT c_library.c)
target_compile_options(weir_audit_c_library PRIVATE -ffreestanding -fno-stack-protector -fvisibility=hidden)
add_library(weir_audit MODULE audit.cc copied_objects.cc $<TARGET_OBJECTS:weir_audit_c_library>)
weir_door(weir_audit FREESTANDING)
set_target_properties(weir_audit PROPERTIES LINKER_LANGUAGE C
                                            LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weir)
target_link_options(weir_audit PRIVATE -nostdlib LINKER:-z,defs LINKER:-z,now LINKER:-z,noseparate-code LINKER:-Bsymbolic
                                       LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS weir_audit DESTINATION ${CMAKE_INSTALL_LIBDIR}/weir)
