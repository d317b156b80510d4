"""Recorded data: experience, transitions, actions and laser scans."""
