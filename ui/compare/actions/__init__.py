"""What each button does. An action reads an event's values, and notes the components that it changes."""
