# Each command registers itself from its own file.
find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc */*.cc)
add_executable(weir_command ${sources})
set_target_properties(weir_command PROPERTIES OUTPUT_NAME weir)
target_link_libraries(weir_command PRIVATE weir_runtime weir_modules CLI11::CLI11 spdlog::spdlog)
