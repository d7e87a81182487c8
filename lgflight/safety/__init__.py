"""The safety filter between the policy and the vehicle, and the flight state machine."""
