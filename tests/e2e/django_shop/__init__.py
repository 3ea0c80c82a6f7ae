"""A Django application for test_django.py."""
