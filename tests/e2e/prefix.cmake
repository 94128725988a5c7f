# cmake -DACTION=install|remove -DBUILD=DIR -DLINK=PATH -P prefix.cmake
#
# Installs BUILD into a new temporary directory and points LINK at it, or removes both.

if(IS_SYMLINK ${LINK})
  file(READ_SYMLINK ${LINK} previous)
  file(REMOVE_RECURSE ${previous})
  file(REMOVE ${LINK})
endif()

if(ACTION STREQUAL "install")
  execute_process(COMMAND mktemp --directory --tmpdir weir-prefix-XXXXXX
                  OUTPUT_VARIABLE prefix OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(CREATE_LINK ${prefix} ${LINK} SYMBOLIC)
  execute_process(COMMAND ${CMAKE_COMMAND} --install ${BUILD} --prefix ${prefix} COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND chmod -R a+rX ${prefix} COMMAND_ERROR_IS_FATAL ANY)
endif()
