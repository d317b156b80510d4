"""Complete experiments over the public interface: sweeps and the demo."""
