# A door, not a stage: the plugin by which nbdkit serves a block stack. It uses the C API alone.
find_path(NBDKIT_INCLUDE_DIR nbdkit-plugin.h)
# A compiler with a sysroot of its own does not look in the system's headers.
if(NBDKIT_INCLUDE_DIR STREQUAL /usr/include)
  include(CheckIncludeFile)
  check_include_file(nbdkit-plugin.h WEIR_SEES_NBDKIT)
endif()
if(NOT NBDKIT_INCLUDE_DIR OR (DEFINED WEIR_SEES_NBDKIT AND NOT WEIR_SEES_NBDKIT))
  message(STATUS "No nbdkit-plugin.h, so no NBD door")
  return()
endif()
add_library(weir_nbd MODULE plugin.c)
target_include_directories(weir_nbd SYSTEM PRIVATE ${NBDKIT_INCLUDE_DIR})
target_compile_definitions(weir_nbd PRIVATE WEIR_VERSION="${PROJECT_VERSION}")
target_link_libraries(weir_nbd PRIVATE weir)
set_target_properties(weir_nbd PROPERTIES PREFIX "" OUTPUT_NAME nbdkit-weir-plugin INSTALL_RPATH $ORIGIN/..
                                          LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weir)
install(TARGETS weir_nbd DESTINATION ${CMAKE_INSTALL_LIBDIR}/weir)
