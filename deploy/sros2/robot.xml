<?xml version="1.0" encoding="UTF-8"?>
<!-- What `fal robot` and `fal doctor` may do on the ROS graph. Replace amr1 with a robot's namespace.
     The nodes of one enclave share its permissions, so each permission is listed once. -->
<policy version="0.2.0">
  <enclaves>
    <enclave path="/amr1">
      <profiles>
        <profile ns="/amr1" node="perception">
          <topics subscribe="ALLOW">
            <!-- List each of robot.cameras here. -->
            <topic>camera/image_raw</topic>
            <topic>/clock</topic>
          </topics>
          <topics publish="ALLOW">
            <topic>observations</topic>
            <topic>detections*</topic>
            <topic>debug_image*</topic>
            <topic>mask*</topic>
            <topic>~/transition_event</topic>
            <topic>/diagnostics</topic>
            <topic>/parameter_events</topic>
            <topic>/rosout</topic>
          </topics>
          <services reply="ALLOW">
            <service>~/*</service>
          </services>
        </profile>
        <profile ns="/amr1" node="collector">
          <topics subscribe="ALLOW">
            <topic>/fleet/rounds</topic>
            <topic>/fleet/actions/accepted</topic>
          </topics>
          <topics publish="ALLOW">
            <topic>/fleet/actions/proposed</topic>
            <topic>status</topic>
            <topic>~/transition_event</topic>
          </topics>
          <services reply="ALLOW">
            <service>pause</service>
            <service>resume</service>
            <service>capture</service>
            <service>~/*</service>
          </services>
        </profile>
        <profile ns="/amr1" node="doctor">
          <services reply="ALLOW">
            <service>~/*</service>
          </services>
        </profile>
      </profiles>
    </enclave>
  </enclaves>
</policy>
