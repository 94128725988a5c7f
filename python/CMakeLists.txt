# The Python package. The build tree has it in python/, for tests and benchmarks. Only the build of a wheel, for which
# scikit-build-core sets SKBUILD, installs it.
if(WEIR_SANITIZE OR NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

# Any version's headers will do. Without this, CMake tries each versioned name, which may be a shim that does not run.
find_program(Python_EXECUTABLE python3)
find_package(Python 3.9 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  # A compiler with a sysroot of its own cannot use the system's headers, and a Python without the GIL has no limited API.
  include(CheckIncludeFile)
  set(CMAKE_REQUIRED_INCLUDES ${Python_INCLUDE_DIRS})
  check_include_file(Python.h WEIR_HAS_PYTHON_HEADERS -DPy_LIMITED_API=0x03090000)
endif()
if(NOT Python_FOUND OR NOT WEIR_HAS_PYTHON_HEADERS)
  unset(WEIR_HAS_PYTHON_HEADERS CACHE)
  if(SKBUILD)
    message(FATAL_ERROR "The wheel needs the headers of CPython 3.9 or later, with the GIL; on Debian, install python3-dev")
  endif()
  message(STATUS "Python's headers were not found, so the Python package is left out")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/weir)
file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(weir_python MODULE ${sources})
target_link_libraries(weir_python PRIVATE weir Python::Module)
target_compile_definitions(weir_python PRIVATE WEIR_VERSION="${PROJECT_VERSION}")
# An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, which may lead to another libweir.
target_link_options(weir_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(weir_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so C_VISIBILITY_PRESET hidden
                                             LIBRARY_OUTPUT_DIRECTORY ${package}
                                             INSTALL_RPATH $ORIGIN/tree/lib BUILD_WITH_INSTALL_RPATH ON)

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py weir/*.py weir/*.pyi weir/py.typed)
file(MAKE_DIRECTORY ${package}/tree)
foreach(file IN LISTS files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/tree/bin SYMBOLIC)
file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${package}/tree/lib SYMBOLIC)

if(NOT SKBUILD)
  return()
endif()

# The prefix is weir/tree in the wheel.
install(TARGETS weir_python DESTINATION ${SKBUILD_PLATLIB_DIR}/weir)
foreach(file IN LISTS files)
  cmake_path(GET file PARENT_PATH folder)
  install(FILES ${file} DESTINATION ${SKBUILD_PLATLIB_DIR}/${folder})
endforeach()

# A wheel holds no symbolic links. So libweir is one file under its soname, and a linker script leads there.
get_target_property(soversion weir SOVERSION)
set_target_properties(weir PROPERTIES VERSION ${soversion})
file(CONFIGURE OUTPUT libweir.so CONTENT "INPUT(libweir.so.${soversion})\n")
install(CODE "file(REMOVE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_LIBDIR}/libweir.so\")")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libweir.so TYPE LIB)
