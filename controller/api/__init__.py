"""Fission's executor API: `server` guards the routes, `executor` answers them, `relay` passes calls on."""
