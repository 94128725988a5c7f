# Compiles through ccache where it is installed. The presets include this file; a plain `cmake -B` does not.
find_program(WEIR_CCACHE ccache)
if(WEIR_CCACHE)
  set(CMAKE_C_COMPILER_LAUNCHER ${WEIR_CCACHE} CACHE STRING "")
  # Without these two, ccache passes over every file that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${WEIR_CCACHE} CACHE STRING "")
endif()
