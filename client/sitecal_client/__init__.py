"""A hospital's side: everything that touches a patient."""
