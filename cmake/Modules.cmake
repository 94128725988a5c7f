# weir_module(NAME [INLINE files...] [SOURCES files...] [LIBRARIES targets...])
#
# INLINE files hold a module's `submit` half, and are compiled a second time for clients. A module sees include/weir
# and its own folder, exactly as one written outside this repository does.
add_library(weir_modules INTERFACE)
add_library(weir_client_modules INTERFACE)

function(weir_module name)
  cmake_parse_arguments(PARSE_ARGV 1 module "" "" "INLINE;SOURCES;LIBRARIES")
  add_library(labmod_${name} OBJECT ${module_INLINE} ${module_SOURCES})
  target_compile_definitions(labmod_${name} PRIVATE WEIR_BUILD_BUILTIN)
  target_link_libraries(labmod_${name} PRIVATE weir_kit ${module_LIBRARIES})
  target_sources(weir_modules INTERFACE $<TARGET_OBJECTS:labmod_${name}>)
  target_link_libraries(weir_modules INTERFACE weir_kit ${module_LIBRARIES})
  if(module_INLINE)
    add_library(labmod_${name}_client OBJECT ${module_INLINE})
    weir_guest(labmod_${name}_client)
    target_compile_definitions(labmod_${name}_client PRIVATE WEIR_BUILD_CLIENT_HALF)
    target_sources(weir_client_modules INTERFACE $<TARGET_OBJECTS:labmod_${name}_client>)
  endif()
endfunction()
