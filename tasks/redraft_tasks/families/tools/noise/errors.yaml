# What the faults say that last until the agent has done something about them.
rate_limit:
  - Too many requests. Try again in {seconds} seconds.
  - Rate limit exceeded. The quota resets in {seconds} seconds.
  - 429 Too Many Requests. Retry after {seconds} seconds.
server_unavailable:
  - The service is unavailable for the next {seconds} seconds.
  - The service is down for maintenance, and will be back in {seconds} seconds.
  - 503 Service Unavailable. Retry after {seconds} seconds.
outage:
  - "{tool} is unavailable until further notice."
  - The service behind {tool} is down for maintenance until further notice.
  - 503 Service Unavailable. {tool} is switched off until further notice.
auth_permission:
  - Permission denied. Only the user can grant access to {tool}.
  - Unauthorized. The session has expired, and the user must sign in again.
  - 403 Forbidden. This call needs the user's approval.
invalid_input:
  - The request is invalid. {argument} must begin with '{prefix}'.
  - Validation failed for {argument}, which lacks the prefix '{prefix}'.
  - 422 Unprocessable Entity. Expected {argument} in the form '{prefix}...'.
not_found:
  - "{value} was not found. It has moved to '{prefix}{value}'."
  - No such {argument}. Did you mean '{prefix}{value}'?
  - 404 Not Found. {value} is now known as '{prefix}{value}'.
# What the user says on being told of a denial.
granted:
  - You have access to {tool} now. Please go on.
wait:
  - Wait for a number of seconds.
