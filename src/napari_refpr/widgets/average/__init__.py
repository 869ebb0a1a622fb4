"""The Average widget: from a field or tiles to class averages."""
