find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)

# What commands are declared with, apart so that tests can link it.
set(framework command_line.cc table.cc)
add_library(weir_command_line STATIC ${framework})
weir_export_headers(weir_command_line PUBLIC)
weir_hosted(weir_command_line)
target_link_libraries(weir_command_line PUBLIC weir_runtime_control PRIVATE CLI11::CLI11)

# Each command registers itself from its own file.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc */*.cc)
list(REMOVE_ITEM sources ${framework})
add_executable(weir_command ${sources})
weir_hosted(weir_command)
list(FILTER sources INCLUDE REGEX /)
weir_unity(weir_command ${sources})
set_target_properties(weir_command PROPERTIES OUTPUT_NAME weir)
target_link_libraries(weir_command PRIVATE weir_command_line weir_controller weir_modules weir_profile_table weir_local_cache_headers)
if(WEIR_PORTABLE)
  # From its headers alone. Its own target for that would bring the shared fmt.
  target_compile_definitions(weir_command PRIVATE SPDLOG_FMT_EXTERNAL)
else()
  target_link_libraries(weir_command PRIVATE spdlog::spdlog)
endif()
weir_use_rapidjson(weir_command)
include(report/page/embed.cmake)

# `weir kv` uses the native API, the daemon has the FUSE door, and `weir run` starts its command as the interposer does.
target_link_libraries(weir_command PRIVATE weir_client weir_client_host $<TARGET_NAME_IF_EXISTS:weir_fuse> weir_guest_door)
file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(weir_command PRIVATE WEIR_INTERPOSER_FROM_BIN="${lib_from_bin}/weir/libweir_intercept.so")
if(NOT WEIR_SANITIZE)
  add_dependencies(weir_command weir_intercept weir_supervisor weir_audit)
endif()

# A job's environment modules may bring an older libstdc++.
weir_pin_libraries(weir_command libstdc++.so.6)

install(PROGRAMS slurm-task-prolog DESTINATION ${CMAKE_INSTALL_DATADIR}/weir)
