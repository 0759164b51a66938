<?xml version="1.0" encoding="UTF-8"?>
<!-- What `fal cloud` may do on the ROS graph. -->
<policy version="0.2.0">
  <enclaves>
    <enclave path="/fleet">
      <profiles>
        <profile ns="/fleet" node="coordinator">
          <topics publish="ALLOW">
            <topic>rounds</topic>
            <topic>actions/accepted</topic>
            <topic>/parameter_events</topic>
            <topic>/rosout</topic>
          </topics>
          <topics subscribe="ALLOW">
            <topic>actions/proposed</topic>
            <topic>/clock</topic>
          </topics>
          <services reply="ALLOW">
            <service>~/*</service>
          </services>
        </profile>
      </profiles>
    </enclave>
  </enclaves>
</policy>
