# CMAKE_PROJECT_INCLUDE for builds against ROS from the PyPI wheels. Stock ROS does not need it.

# The wheels install a ROS prefix around the interpreter's site-packages.
execute_process(
  COMMAND ${Python3_EXECUTABLE} -c "import ament_package; print(ament_package.__path__[0], end='')"
  OUTPUT_VARIABLE fal_ament_package
  COMMAND_ERROR_IS_FATAL ANY)
get_filename_component(fal_ros_prefix "${fal_ament_package}/../../../.." ABSOLUTE)
list(PREPEND CMAKE_PREFIX_PATH "${fal_ros_prefix}")
set(ENV{AMENT_PREFIX_PATH} "${fal_ros_prefix}")

# Their targets list include directories of the machine that built them, and CMake refuses missing ones.
function(fal_remove_missing_includes)
  get_directory_property(imported IMPORTED_TARGETS)
  foreach(target IN LISTS imported)
    get_target_property(listed ${target} INTERFACE_INCLUDE_DIRECTORIES)
    if(NOT listed)
      continue()
    endif()
    set(kept "")
    foreach(directory IN LISTS listed)
      if(EXISTS "${directory}" OR NOT IS_ABSOLUTE "${directory}")
        list(APPEND kept "${directory}")
      endif()
    endforeach()
    set_property(TARGET ${target} PROPERTY INTERFACE_INCLUDE_DIRECTORIES "${kept}")
  endforeach()
endfunction()
cmake_language(DEFER CALL fal_remove_missing_includes)

# In the wheel, what colcon installs with fal_bringup, so that ROS's tools find it by the package's name.
if(SKBUILD AND PROJECT_NAME STREQUAL "fal_msgs")
  install(DIRECTORY ${CMAKE_CURRENT_LIST_DIR}/../launch ${CMAKE_CURRENT_LIST_DIR}/../config
    DESTINATION share/fal_bringup PATTERN __pycache__ EXCLUDE)
  install(FILES ${CMAKE_CURRENT_LIST_DIR}/../src/fal_bringup/resource/fal_bringup
    DESTINATION share/ament_index/resource_index/packages)
endif()
