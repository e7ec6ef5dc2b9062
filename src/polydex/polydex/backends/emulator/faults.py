"""What can be made to go wrong. It loads no library, as the command line lists it."""

FAULTS = {
    "protective-stop": "the arm stops as after a collision",
    "emergency-stop": "the button is pressed, and the arm's power goes off",
    "safeguard-stop": "a light curtain is broken",
    "silent-link": "no RTDE packet passes, in either direction",
    "deaf-link": "the controller still hears, but its own packets are lost",
    "closed-link": "the RTDE connections are closed, but new ones are taken",
    "local-mode": "the pendant is switched to Local",
    "outputs-in-use": "a fieldbus or URCap owns the outputs",
    "jammed-jaw": "the fingers cannot move",
    "jaw-switch": "a finger's safety switch is pressed",
    "jaw-link": "the jaw stops answering",
    "vacuum-lost": "the air supply fails",
    "frozen-camera": "the first camera repeats its last picture",
    "unplugged-camera": "the first camera's cable is pulled",
    "stuck-photo-eye": "the beam stays broken",
    "blind-photo-eye": "the beam is never broken",
}
