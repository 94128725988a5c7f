# The three kinds of folder: a layer, a module and a door. docs/architecture.md has the order of the layers.

# Lets `target`, and whoever links it, include the files of the current folder by their paths from the repository's
# root. The include directory holds links to those files alone, so an include of any other folder does not compile.
function(weir_export_headers target scope)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(root ${PROJECT_BINARY_DIR}/headers/${target})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${root}/${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} ${scope} ${root})
endfunction()

# weir_layer(TARGET [FREESTANDING] [UNITY] [USES layers...] [LIBRARIES outside libraries...] [SOURCES globs...])
#
# A static library of the current folder's sources. It can include the layers that it USES, and what those use.
function(weir_layer target)
  cmake_parse_arguments(PARSE_ARGV 1 layer "FREESTANDING;UNITY" "" "USES;LIBRARIES;SOURCES")
  file(GLOB sources CONFIGURE_DEPENDS *.cc ${layer_SOURCES})
  add_library(${target} STATIC ${sources})
  weir_export_headers(${target} PUBLIC)
  target_link_libraries(${target} PUBLIC ${layer_USES} PRIVATE ${layer_LIBRARIES})
  if(layer_UNITY)
    weir_unity(${target} ${sources})
  endif()
  if(layer_FREESTANDING)
    weir_freestanding(${target})
  else()
    weir_hosted(${target})
  endif()
endfunction()

# weir_module(NAME [INLINE files...] [SOURCES files...] [LIBRARIES targets...])
#
# INLINE files hold a module's `submit` half, and are compiled a second time for clients. A module sees include/weir
# and its own folder, exactly as one written outside this repository does.
add_library(weir_modules INTERFACE)
add_library(weir_client_modules INTERFACE)

function(weir_module name)
  cmake_parse_arguments(PARSE_ARGV 1 module "" "" "INLINE;SOURCES;LIBRARIES")
  add_library(labmod_${name} OBJECT ${module_INLINE} ${module_SOURCES})
  weir_hosted(labmod_${name})
  target_link_libraries(labmod_${name} PRIVATE weir_kit ${module_LIBRARIES})
  target_sources(weir_modules INTERFACE $<TARGET_OBJECTS:labmod_${name}>)
  target_link_libraries(weir_modules INTERFACE weir_kit ${weir_fmt} ${module_LIBRARIES})
  if(module_INLINE)
    add_library(labmod_${name}_client OBJECT ${module_INLINE})
    weir_freestanding(labmod_${name}_client)
    target_sources(weir_client_modules INTERFACE $<TARGET_OBJECTS:labmod_${name}_client>)
  endif()
endfunction()

# weir_door(TARGET [FREESTANDING])
#
# Declares a target as a door: it sees its own folder and guest/door, and nothing of the runtime. A FREESTANDING door
# runs in or beside other people's programs, and carries the inline modules itself.
function(weir_door target)
  weir_export_headers(${target} PUBLIC)
  target_link_libraries(${target} PUBLIC weir_guest_door)
  if(ARGN STREQUAL FREESTANDING)
    weir_freestanding(${target})
    target_link_libraries(${target} PRIVATE weir_client_modules)
  else()
    weir_hosted(${target})
    target_link_libraries(${target} PUBLIC weir_base)
  endif()
endfunction()
