# An unoptimized build spends most of its time reading the standard library, so the sanitized ones read it once.
# The others do not, and so still find a missing #include.
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cc CONTENT "")
add_library(weir_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cc)
target_precompile_headers(
  weir_precompiled PRIVATE
  <algorithm> <atomic> <chrono> <condition_variable> <coroutine> <deque> <filesystem> <fstream> <functional> <list> <map>
  <memory> <mutex> <optional> <random> <ranges> <set> <span> <sstream> <string> <thread> <unordered_map> <variant> <vector>)

function(weir_reuse_precompiled_headers directory)
  get_property(targets DIRECTORY ${directory} PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    get_target_property(sources ${target} SOURCES)
    get_target_property(options ${target} COMPILE_OPTIONS)
    get_target_property(usual_options weir_precompiled COMPILE_OPTIONS)
    # Freestanding code has flags of its own, with which the compiler would not take the header.
    if(NOT type MATCHES "INTERFACE_LIBRARY|UTILITY" AND NOT sources MATCHES "\\.c(;|$)" AND options STREQUAL usual_options
       AND NOT target STREQUAL weir_precompiled)
      target_precompile_headers(${target} REUSE_FROM weir_precompiled)
      # As the header was compiled. An executable would have -fPIE.
      target_compile_options(${target} PRIVATE -fPIC)
    endif()
  endforeach()
  get_property(children DIRECTORY ${directory} PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    weir_reuse_precompiled_headers(${child})
  endforeach()
endfunction()
weir_reuse_precompiled_headers(${PROJECT_SOURCE_DIR})
