# Defines the target weave::weave. Paths are relative to this file, so the package may lie anywhere.
if(NOT TARGET weave::weave)
    get_filename_component(_weave_package "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
    add_library(weave::weave SHARED IMPORTED)
    set_target_properties(weave::weave PROPERTIES
        IMPORTED_LOCATION "${_weave_package}/lib/@FILE@"
        IMPORTED_SONAME @SONAME@
        INTERFACE_INCLUDE_DIRECTORIES "${_weave_package}/include")
    unset(_weave_package)
endif()
