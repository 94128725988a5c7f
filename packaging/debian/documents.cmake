# CPack runs this on the staged tree. It adds what only a Debian package has, and compresses as Debian does.
set(share ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}/share)

string(TIMESTAMP date "%a, %d %b %Y %H:%M:%S +0000" UTC)
file(WRITE ${share}/doc/weir/changelog "weir (${CPACK_PACKAGE_VERSION}) unstable; urgency=medium

  * Weir ${CPACK_PACKAGE_VERSION}. Its changes are in the history of its git repository.

 -- ${CPACK_PACKAGE_CONTACT}  ${date}
")
file(COPY ${CMAKE_CURRENT_LIST_DIR}/copyright DESTINATION ${share}/doc/weir
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)

file(GLOB man_pages ${share}/man/man*/*)
execute_process(COMMAND gzip --best --no-name ${share}/doc/weir/changelog ${man_pages} COMMAND_ERROR_IS_FATAL ANY)
