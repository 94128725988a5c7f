# libweir is a door. It also holds the whole runtime, to host a stack in the caller's process: only host/ sees that.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(weir_client OBJECT ${sources})
weir_door(weir_client)
# Clang 14 takes the parentheses that a fold of one comparison must have for a slip.
target_compile_options(weir_client PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-parentheses-equality>)
add_subdirectory(host)

# It exports only the C API.
add_library(weir SHARED)
target_link_libraries(weir PRIVATE weir_client weir_client_host weir_modules)
target_link_options(weir PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_library(weir::weir ALIAS weir)
target_include_directories(weir PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                       $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# For the C++ headers. CMake refuses the feature in an enclosing project that has only C.
get_directory_property(has_cxx DIRECTORY ${CMAKE_SOURCE_DIR} DEFINITION CMAKE_CXX_COMPILER_LOADED)
target_compile_features(weir INTERFACE $<$<BOOL:${has_cxx}>:cxx_std_20>)
set_target_properties(weir PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
install(TARGETS weir EXPORT weir-targets)
