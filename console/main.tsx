import { StrictMode } from 'react';
import { createRoot } from 'react-dom/client';
import { Router } from 'wouter';
import { useHashLocation } from 'wouter/use-hash-location';
import { App } from './app.js';
import { guardDoubleClicks } from './parts/double-clicks.js';
import { applyTheme } from './parts/theme.js';
import './styles/base.css';
import './styles/parts.css';
import './styles/pages.css';
import './styles/approvals.css';

applyTheme();
guardDoubleClicks();
createRoot(document.getElementById('root') as HTMLElement).render(
  <StrictMode>
    <Router hook={useHashLocation}>
      <App />
    </Router>
  </StrictMode>,
);
