# It holds the whole runtime, to host a stack in the caller's process, and exports only the C API.
file(GLOB native_sources CONFIGURE_DEPENDS native/*.cc ../labmods/kvs_api/*.cc)
add_library(weir_native OBJECT ${native_sources})
target_link_libraries(weir_native PUBLIC weir_runtime)
# Clang 14 takes the parentheses that a fold of one comparison must have for a slip.
target_compile_options(weir_native PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-parentheses-equality>)
add_library(weir SHARED)
target_link_libraries(weir PRIVATE weir_native weir_runtime weir_modules)
target_link_options(weir PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
add_library(weir::weir ALIAS weir)
target_include_directories(weir PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                       $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# For the C++ headers. It asks nothing of C sources.
target_compile_features(weir INTERFACE cxx_std_20)
set_target_properties(weir PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
install(TARGETS weir EXPORT weir-targets)

# All that runs inside a governed program, but for the wrappers and the modules.
file(GLOB guest_sources CONFIGURE_DEPENDS guest/*.cc ../runtime/inline/*.cc)
add_library(weir_guest_client STATIC ${guest_sources} ../runtime/base/machine_clock.cc ../runtime/base/symbols.cc
            ../runtime/base/symbol_table.cc)
weir_guest(weir_guest_client)
target_include_directories(weir_guest_client PUBLIC ${PROJECT_SOURCE_DIR})
