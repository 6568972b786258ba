from django.urls import URLPattern

pages: list[URLPattern] = []
scenario_pages: list[URLPattern] = []
