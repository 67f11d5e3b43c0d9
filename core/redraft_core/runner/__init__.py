"""Runs, resumes and regrades cases."""
