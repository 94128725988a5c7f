add_executable(mount_stack main.cc)
weir_hosted(mount_stack)
target_link_libraries(mount_stack PRIVATE weir_base)
file(RELATIVE_PATH bin_from_sbin ${CMAKE_INSTALL_FULL_SBINDIR} ${CMAKE_INSTALL_FULL_BINDIR})
target_compile_definitions(mount_stack PRIVATE WEIR_BIN_FROM_SBIN="${bin_from_sbin}")
set_target_properties(mount_stack PROPERTIES OUTPUT_NAME mount.labstack
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_SBINDIR})
add_dependencies(mount_stack weir_command)
