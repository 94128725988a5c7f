find_package(yaml-cpp REQUIRED)

# yaml-cpp's target has a namespace from version 0.8 on.
weir_layer(weir_base USES weir_kit Threads::Threads
           LIBRARIES Boost::headers $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
target_compile_definitions(weir_base PUBLIC WEIR_VERSION="${PROJECT_VERSION}")
weir_use_rapidjson(weir_base)

file(RELATIVE_PATH stacks_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/weir/stacks)
set_property(SOURCE install_tree.cc PROPERTY COMPILE_DEFINITIONS WEIR_STACKS_FROM_BIN="${stacks_from_bin}")

# The guest uses function_ref.hpp and numbers.hpp, and links none of the rest.
add_library(weir_base_headers INTERFACE)
weir_export_headers(weir_base_headers INTERFACE)
