"""Templates, and the JavaScript engine that runs their expressions and the conditions on edges."""
