package layout

// AddonPlanSocket is where, on a controller, the kubernetes process tells PID 1 what a change of add-ons would remove.
const AddonPlanSocket = Run + "/addons.sock"
